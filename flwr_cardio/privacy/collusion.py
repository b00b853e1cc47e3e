"""The words for whom a guarantee holds against."""


def name_colluders(colluders: int) -> str:
    """0 stands for every other site."""
    if not colluders:
        return "all other parties together"
    return f"the server and any {colluders} hospital{'s' * (colluders > 1)}"
