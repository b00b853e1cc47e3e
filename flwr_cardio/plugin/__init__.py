"""The strategy, the mod and their protocol: all that another Flower app needs, and nothing cardiac."""
