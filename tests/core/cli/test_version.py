import tokseam


def test_the_command_prints_the_packages_version(command):
    assert command("--version") == (0, f"tokseam {tokseam.__version__}\n", "")
