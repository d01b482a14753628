"""What a person's reviews give: the queue, estimated totals, and better grades for the other buildings."""
