#pragma once

#include "os/linux/system.h"
