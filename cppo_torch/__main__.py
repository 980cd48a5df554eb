import sys

from cppo_torch.cli import main

sys.exit(main())
