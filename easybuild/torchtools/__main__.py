import sys

from easybuild.torchtools.cli import main

sys.exit(main())
