"""Users' rows: checked, placed on a device, and held in memory or streamed."""
