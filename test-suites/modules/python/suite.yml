name: Python
