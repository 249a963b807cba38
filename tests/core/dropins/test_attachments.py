import tokseam
from tokseam._dropins.attachments import Attachment


class Owner:
    pass


def test_an_uninstall_while_an_object_is_being_attached_leaves_it_unserved():
    class Overtaken(Attachment):
        def __init__(self, owner, lease):
            super().__init__(owner, lease)
            tokseam.uninstall()  # Another thread could do this while an engine is being bound.

    owner = Owner()
    tokseam.install()
    assert Overtaken.of(owner) is not None
    assert Overtaken.of(owner) is None
