"""Job specs, statuses, events and costs, and the policy that limits jobs."""
