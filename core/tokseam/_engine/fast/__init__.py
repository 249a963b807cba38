"""Under `engine="fast"`, fastokens encodes the new text on which it agrees with the reference.

fastokens is another implementation of byte-level BPE, and it does not always give the same ids. So
it is used only behind three checks, and the reference encodes whatever fails one:

1. `patterns` lists the split patterns on which the tests show the two to agree.
2. `trials` has some 4,500 texts on which the two are compared as a tokenizer is loaded.
3. `guard` looks at each text for characters and added tokens on which they may differ.

Start with `engine`, which loads fastokens and applies the three.
"""
