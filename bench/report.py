"""What a benchmark prints: figures as they come, and each target with whether it was met."""

missed = []


def heading(text):
    print(f"\n{text}", flush=True)


def figure(name, text):
    print(f"  {name:<48} {text}", flush=True)


def target(name, value, *, at_least=None, at_most=None, unit="x"):
    met = value >= at_least if at_most is None else value <= at_most
    goal = f"at least {at_least}" if at_most is None else f"at most {at_most}"
    figure(f"=> {name}", f"{value:,.2f}{unit}  ({goal}{unit}: {'met' if met else 'MISSED'})")
    if not met:
        missed.append(name)
