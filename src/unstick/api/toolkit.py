"""The toolkits on this machine."""

from unstick.toolchains.installing import install as install
from unstick.toolchains.installing import remove as remove
from unstick.toolchains.toolkits import installed as installed
