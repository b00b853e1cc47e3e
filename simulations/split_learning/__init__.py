"""The reproduction of split learning with an encrypted first layer."""
