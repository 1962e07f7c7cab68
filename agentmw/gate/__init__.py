"""When a small policy may take a turn: what calibration and the middleware share."""
