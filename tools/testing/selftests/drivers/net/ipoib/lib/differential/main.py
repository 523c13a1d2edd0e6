# SPDX-License-Identifier: GPL-2.0
"""Usage: main.py record DRIVER FILE | main.py compare C-FILE OUR-FILE PAGE DIRECTORY

`compare` leaves a file of complaints in DIRECTORY for each section, and one named
`page`. All is well if they are empty.
"""

import json
import os
import re
import sys

from intended import IN_ENHANCED_MODE, INTENDED, NEED_DEBUG_BUILD, Rule

ABSENT = "absent"
BROKE_OFF = "broke off"
PAGE_SECTION = "Differences that commands show"
ENHANCED_SECTION = "Further differences in enhanced mode"
ADAPTER = os.environ.get("ADAPTER", "basic")

type Values = dict[str, str]


def record(driver: str, file: str) -> None:
    import commands
    from packets import packets
    from transcript import Transcript

    log = Transcript(driver)
    for section in (
        commands.identity,
        commands.netlink,
        commands.sysfs,
        commands.sysfs_children,
        commands.up_and_down,
        packets,
        commands.mtu,
        commands.address,
        commands.ethtool,
        commands.features,
        # The ConnectX model has no virtual functions.
        *[commands.sriov] * (ADAPTER != "mlx5"),
        commands.stacking,
        commands.subnet_prefix,
        commands.removal,
        commands.parameters,
    ):
        log.section = section.__name__
        try:
            section(log)
        except Exception:
            import traceback

            log.note(BROKE_OFF, traceback.format_exc())
    with open(file, "w") as output:
        json.dump(log.values, output, indent=0)


def listed_on(page: str, section: str) -> list[str]:
    """Returns the terms of the definition list in the page's section."""
    with open(page) as file:
        sections = re.split(r"^(.+)\n=+\n", file.read(), flags=re.MULTILINE)
    text = sections[sections.index(section) + 1]
    return re.findall(r"^(\S.*)\n {4}\S", text, flags=re.MULTILINE)


def applies(term: str) -> bool:
    return not term.startswith("On ") or term.startswith(f"On {ADAPTER},")


def compare(theirs: Values, ours: Values, page: str) -> dict[str, list[str]]:
    """Returns the complaints about each section, and about the page.

    In enhanced mode, the differences of basic mode may occur, but need not.
    """
    is_basic = ADAPTER == "basic"
    intended = INTENDED if is_basic else IN_ENHANCED_MODE
    listed = listed_on(page, PAGE_SECTION if is_basic else ENHANCED_SECTION)
    rules = [(term, rule) for term in filter(applies, listed) for rule in intended.get(term, ())]
    optional = [] if is_basic else [(term, rule) for term in INTENDED for rule in INTENDED[term]]
    complaints: dict[str, list[str]] = {"page": []}
    seen: set[Rule] = set()

    for key in theirs | ours:
        of_c, of_ours = theirs.get(key, ABSENT), ours.get(key, ABSENT)
        section = complaints.setdefault(key.partition(":")[0], [])
        both = f"{key}: C has '{of_c}', and ours '{of_ours}'"
        for term, rule in rules + optional if is_basic or of_c != of_ours else ():
            if rule.covers(key, of_c):
                if of_c != of_ours and rule.allows(of_ours):
                    seen.add(rule)
                else:
                    section.append(f"not as listed under '{term}': {both}")
                break
        else:
            if of_c != of_ours or key.endswith(BROKE_OFF):
                section.append(f"unlisted: {both}")

    excused = () if "parameters: debug_level" in theirs else NEED_DEBUG_BUILD
    complaints["page"] += [
        *(f"'{term}' is not listed exactly once" for term in intended if listed.count(term) != 1),
        *(f"'{term}' is listed, but has no rule" for term in listed if not intended.get(term)),
        *(
            f"'{term}' is listed, but this does not occur: {rule.key}"
            for term, rule in rules
            if rule not in seen and term not in excused
        ),
    ]
    return complaints


def load(file: str) -> Values:
    with open(file) as source:
        return json.load(source)


match sys.argv[1:]:
    case ["record", driver, file]:
        record(driver, file)
    case ["compare", c_file, our_file, page, directory]:
        for name, lines in compare(load(c_file), load(our_file), page).items():
            with open(os.path.join(directory, name), "w") as output:
                output.writelines(f"{line}\n" for line in lines)
    case _:
        sys.exit(__doc__)
