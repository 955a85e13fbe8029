"""The live state of the jobs that this process owns, and their writes."""
