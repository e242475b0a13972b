"""Python runs this first in each command that a bucket test starts."""

import bucket

bucket.redirect(setattr)
