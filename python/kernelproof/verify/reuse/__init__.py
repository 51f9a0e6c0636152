"""--resume and --changed: what each verdict depended on, and which verdicts still stand."""
