"""From a command's flags to what it runs."""

import argparse

from kernelproof.cli import _arguments, _foreign
from kernelproof.errors import UsageError
from kernelproof.impls.base import Placement, Subject
from kernelproof.impls.staged import staged_subjects
from kernelproof.prebuilt.find import BACKENDS, find_targets, nothing_staged, staged_targets


def chosen_backends(args: argparse.Namespace) -> list[str]:
    if args.backend:
        return [args.backend]
    staged = {backend: staged_targets(backend, args.prebuilt) for backend in BACKENDS}
    archs = {target.manifest.arch for targets in staged.values() for target in targets}
    if not archs:
        raise nothing_staged("build", args.prebuilt)
    for arch in args.arch:
        if arch not in archs:
            raise nothing_staged(f"build for {arch}", args.prebuilt, arch)
    return [
        backend
        for backend, targets in staged.items()
        if any(not args.arch or target.manifest.arch in args.arch for target in targets)
    ]


def subjects_of(backend: str, args: argparse.Namespace) -> list[Subject]:
    """The back end's targets that the flags choose, checked against their manifests."""
    archs = tuple(args.arch)
    if not args.backend:  # the architectures may be of several back ends
        own = {target.manifest.arch for target in staged_targets(backend, args.prebuilt)}
        archs = tuple(arch for arch in archs if arch in own)
    targets = find_targets(backend, archs, args.prebuilt)
    for target in targets:
        target.check_files()
        if backend != "npu":  # there, a library that is not found is a device that cannot be used
            target.check_host()
    return staged_subjects(backend, targets, Placement(_arguments.place(args), args.devices))


def one_subject(args: argparse.Namespace) -> Subject:
    """For a command that runs a single target: the CPU's, unless the flags say otherwise."""
    subjects = _foreign.subjects(args) or subjects_of(chosen_backends(args)[0], args)
    if len(subjects) > 1:
        names = ", ".join(subject.name for subject in subjects)
        raise UsageError(f"several targets fit ({names}). Choose one with --arch or --prebuilt.")
    return subjects[0]
