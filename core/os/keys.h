#pragma once

#include "os/system.h"
