"""Every graph of the tests in one script, so that it is loaded once."""

from agents import *
from flow import *
from refused import *
from returning import *
from services import *
from state import *
