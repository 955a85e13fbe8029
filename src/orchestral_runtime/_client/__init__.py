"""What any process can do to a job, whether or not it owns it."""
