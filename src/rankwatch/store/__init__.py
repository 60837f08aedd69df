"""What is kept on disk: models, the history, the job folder, a daemon's status and a node's usual speed."""
