import argparse

from kdedge.files import as_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="RUN_OR_REPORT", help="a run folder, or the JSON report of `kdedge bench`")
    parser.add_argument("-o", "--out", metavar="FILE", help="the page (default: in the run, or beside the report)")
    moved = parser.add_argument_group("for a report that was made on another machine")
    moved.add_argument("--run", metavar="RUN", help="for the training curves")
    moved.add_argument("--bundle", metavar="BUNDLE", help="for the heat maps")
    moved.add_argument("--data", metavar="DATA", help="for the pictures of mistakes")


def main(args: argparse.Namespace) -> int:
    from kdedge.report import report

    print(as_text(report(args.source, args.run, args.out, bundle=args.bundle, data=args.data)))
    return 0
