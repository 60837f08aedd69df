"""Jobs under a private daemon, injected faults, campaigns and the demo."""
