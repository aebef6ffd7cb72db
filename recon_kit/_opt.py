import json, os
_O = json.loads(os.environ.get("RK", "{}"))
def opt(name, default):  # type: ignore
    return _O.get(name, default)
