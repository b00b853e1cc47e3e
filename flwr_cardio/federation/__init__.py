"""Our ServerApp and ClientApp: the stages of a run, a site's state, its budget and its results."""
