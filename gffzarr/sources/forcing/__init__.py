"""Daily weather and river flow, from providers and from files that users bring."""
