"""What waits for a person, and the policy that answers in their place."""
