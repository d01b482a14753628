"""Speed, memory and accuracy measurements. See docs/performance.md."""
