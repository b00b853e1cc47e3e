"""What runs the apps: the two engines, the app bundle, and Flower's processes."""
