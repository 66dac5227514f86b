"""Times Sortilege beside the fastest peers, on the same inputs in the same run."""
