"""The benchmark's networks. Each module's NETWORKS maps a name to a builder function; networks.py has the sizes."""
