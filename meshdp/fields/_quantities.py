"""Which physical quantity a field is, where a solver's own name for it tells."""

import re

# A pattern for each, on the name in lower case and with nothing between words.
_NAMES = {
    "pressure": r"p|prgh|(static|total|absolute)?pressure|pressurestagnation|(total|static)\(p\)",
    "stress": r"wallshear(stress)?|skinfriction|dynamicpressure|pressuredynamic|shear|tauwall",
    "velocity": r"u|(grid|mesh)?velocity(magnitude)?|mag\(u\)|speed",
    "momentum": r"momentum",
    "density": r"rho|density",
    "energy": r"k|uprime2|turbulent(energykinetic|kineticenergy)|turbkine(tic)?e(nergy)?",
    "rate": r"vorticity(magnitude)?|omega|specificdissrate|turbulentdissipationrate",
    "rate²": r"q|qcriterion|lambda2",
    "dissipation": r"epsilon|turbulentdissipation",
    "diffusivity": r"nu|nut|nutild[ae]|viscosity(eddy)?kinematic",
    "viscosity": r"mu|mut|(laminar|eddy)viscosity|viscosity(molecular|eddy)",
    "length": r"sdf|walldist(ance)?",
}
_GRADIENT = re.compile(r"grad\((.+)\)|(.+)_gradient")
_WRAPPED = re.compile(r"(?i)(?:avg|proj)\((.+)\)|(.+)\([012]\)")  # Charles's means and components


def quantity_named(name: str) -> str | None:
    """A mean or a component is the quantity that its field is, and a gradient "grad" and that."""
    if found := _GRADIENT.fullmatch(name):
        inner = quantity_named(found[1] or found[2])
        return inner and f"grad {inner}"
    if found := _WRAPPED.fullmatch(name):
        return quantity_named(found[1] or found[2])
    name = re.sub(r"^(velocity|vorticity)[xyz](avg)?$", r"\1", name)
    name = re.sub(r"^[xyz][-_ ]|[-_][xyz]$|(?<=[a-z])[XYZ]$|(?<=^U)[xyz]$", "", name)
    word = re.sub(r"(mean(trim)?|avg)$", "", re.sub(r"[-_ ]", "", name.lower()))
    return next((x for x, pattern in _NAMES.items() if re.fullmatch(pattern, word)), None)
