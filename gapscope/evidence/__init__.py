"""What is known of a run besides its log: GPU activity, device profiles and host facts."""
