"""Everything that knows cuzk: stitching, the phase model, rules, remedies and the simulator."""
