"""What a run keeps in the output folder beside the results: jobs, receipts, partials and the catalog."""
