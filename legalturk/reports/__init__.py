"""HTML reports, model cards and the prediction review page."""
