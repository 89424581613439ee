"""Write `results.json` and `report.html`."""
