"""From findings to one alert a fault."""
