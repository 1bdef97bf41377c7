"""What is known of a run besides its log: traces, nvidia-smi's samples, device profiles and host facts."""
