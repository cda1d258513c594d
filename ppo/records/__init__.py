"""What a run leaves behind: its folder, checkpoints, TensorBoard, CSV and terminal output."""
