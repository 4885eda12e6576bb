#pragma once

#include "os/windows/system.h"
