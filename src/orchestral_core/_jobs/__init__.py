"""Jobs: requests, rows, events, costs and the policy that limits them."""
