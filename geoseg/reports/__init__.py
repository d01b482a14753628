"""Results as pages, tables and styled layers."""
