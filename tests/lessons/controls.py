"""A reader who tries every control of a notebook. notebooks/conftest.py runs this in the notebook's kernel."""

import ipywidgets as w


def play(namespace):
    """Move each control that is on show, and then press each button."""
    for name, shown in list(namespace.items()):
        if name.startswith("_") or not isinstance(shown, w.Widget):
            continue
        controls = list(_leaves(shown))
        assert sum(_move(control) for control in controls), f"{name} has no control"
        _wait(shown)
        for button in controls:
            if isinstance(button, w.Button) and not button.disabled and button.description != "Reset":
                button.click()
                _wait(shown)
        for control in controls:  # MAP, for one, has just undone the moves
            if isinstance(control, w.IntSlider):
                _move(control)


def _leaves(widget):
    if isinstance(widget, w.Box):
        for child in widget.children:
            yield from _leaves(child)
    else:
        yield widget


def _move(control):
    """Returns whether it is a control that can be moved."""
    if getattr(control, "disabled", False):
        return False
    if isinstance(control, w.IntSlider):
        control.value = control.min + (control.value - control.min + control.max // 3) % (control.max - control.min)
    elif isinstance(control, w.Dropdown):
        control.index = (control.index + 1) % len(control.options)
    elif isinstance(control, w.FloatText | w.IntText):
        control.value *= 2
    elif isinstance(control, w.Text) and "indices" in control.placeholder:
        control.value = "1-3"
    else:
        return False
    return True


def _wait(panel):
    """Raises what went wrong in the panel."""
    if hasattr(panel, "wait"):
        panel.wait()
    if error := getattr(panel, "error", None):
        raise error
