#!/usr/bin/env python3
"""Measures fixed-phrase logins beyond `fed-sim access`: other lengths, other phrases, new days.

    pip install ./python
    benches/fixed_phrase.py password password.zip
    benches/fixed_phrase.py text CORPUS "happiness " "people"

`password` takes the CMU benchmark's corpus, and uses its second half of users. `text` takes free
text, and treats each occurrence of a phrase as an entry. Prints Markdown rows.
"""

import argparse
import re
from collections.abc import Sequence

import keystroke_federation as kf
import numpy as np

ENROLMENT_COUNT = 10
IMPOSTOR_ENTRY_COUNT = 5
SESSION_LENGTH = 50


def measure_logins(
    name: str,
    users: Sequence[Sequence[kf.Sample]],
    impostor_interval: int,
    probe_stride: int = 1,
) -> None:
    """Enrols on ten entries and refreshes. Counts the rejections of every `probe_stride`th entry."""
    rejects: list[bool] = []
    accepts: list[bool] = []
    user_count = 0
    for user, entries in enumerate(users):
        if len(entries) <= ENROLMENT_COUNT:
            continue
        try:
            profile = kf.Profile.enroll(entries[:ENROLMENT_COUNT])
        except kf.Error:
            continue
        user_count += 1
        others = [*users[:user], *users[user + 1 :]]
        impostors = [
            entry for other in others for entry in other[:IMPOSTOR_ENTRY_COUNT]
        ]
        for index in range(ENROLMENT_COUNT, len(entries)):
            if (index - ENROLMENT_COUNT) % impostor_interval == 0:
                accepts += [profile.verify(entry).accepted for entry in impostors]
            verdict = profile.verify(entries[index], adapt=True)
            if index % probe_stride == 0:
                rejects.append(not verdict)
    print(
        f"| {name} | {user_count} | {np.mean(rejects):.1%} of {len(rejects):,} "
        f"| {np.mean(accepts):.2%} of {len(accepts):,} |"
    )


def convert_to_indices(entry: kf.Sample) -> kf.Sample:
    """Returns `entry` as a password field records it."""
    downs = np.cumsum([0, *np.nan_to_num(entry.flight[1:], nan=1600)])
    times = [(ms, "down", index) for index, ms in enumerate(downs)]
    times += [
        (ms, "up", index) for index, ms in enumerate(downs + entry.hold) if ms >= 0
    ]
    events = (
        {"type": kind, "index": index, "time": ms} for ms, kind, index in sorted(times)
    )
    return kf.Sample.from_events(events)


def join_entries(first: kf.Sample, second: kf.Sample) -> kf.Sample:
    """Returns a phrase of twice the length, whose halves are two entries."""
    flight = [*first.flight, first.flight[-1], *second.flight[1:]]
    return kf.Sample([*first.keys, *second.keys], [*first.hold, *second.hold], flight)


def measure_password(path: str) -> None:
    users = list(kf.read_corpus(path).values())
    users = users[len(users) // 2 :]
    indexed = [[convert_to_indices(entry[:-1]) for entry in user] for user in users]
    measure_logins("10 keys, as `index` events without Enter", indexed, 26)
    for length in (8, 6):
        measure_logins(
            f"the first {length} keys", [[e[:length] for e in u] for u in users], 26
        )
    doubled = [list(map(join_entries, user[::2], user[1::2])) for user in users]
    measure_logins("22 keys, of two entries joined", doubled, 13)
    measure_logins("only the first entry of each later day", users, 26, SESSION_LENGTH)


def measure_text(path: str, phrases: list[str]) -> None:
    corpus = kf.read_corpus(path)
    for phrase in phrases:
        pattern = re.escape(
            kf.Sample(phrase, *np.zeros((2, len(phrase)))).keys.tobytes()
        )
        users = [
            [
                s[m.start() : m.end()]
                for s in samples
                for m in re.finditer(pattern, s.keys.tobytes())
            ]
            for samples in corpus.values()
        ]
        measure_logins(f'"{phrase}"', users, 5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["password", "text"])
    parser.add_argument("corpus")
    parser.add_argument("phrases", nargs="*")
    arguments = parser.parse_args()
    print("| Entries | Users | False rejects | False accepts |\n|---|---|---|---|")
    if arguments.kind == "password":
        measure_password(arguments.corpus)
    else:
        measure_text(arguments.corpus, arguments.phrases)


if __name__ == "__main__":
    main()
