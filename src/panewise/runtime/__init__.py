"""What moves batches through a plan: intake, the driver, rejects, checkpoints and figures."""
