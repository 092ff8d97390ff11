"""The engine: test lists, plan, scheduler, journal and reports. It knows no PyTorch."""
