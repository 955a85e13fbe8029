"""What any process can do to a job that it need not own."""
