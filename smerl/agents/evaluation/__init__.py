"""Playing trained policies: rollouts, trials under shift, and selection."""
