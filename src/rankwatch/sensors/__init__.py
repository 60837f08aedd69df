"""What /proc, /sys and the beacons say, as inputs of the engine."""
