import sys

from easybuild.teststep.commands.cli import main

sys.exit(main())
