<#
.SYNOPSIS
Builds, tests, installs and tries SecHeap on a real Windows machine.

.DESCRIPTION
Run it from an elevated prompt, on a machine that you can spare: it installs SecHeap for all users, adds a rule and a
policy, and removes them again. It needs Visual Studio 2022 with its C++, CMake and vcpkg components, Edge, and WiX
(dotnet tool install --global wix --version 5.0.2). Logs go to build\check-windows.
It exits 1 if a step failed.

.PARAMETER Steps
Which of the steps to run. They keep their order. To name several, use powershell -Command: -File passes no list.

.PARAMETER Subject
The test program deploy_subject.exe, if it was not built by the step Build.
#>
#Requires -Version 5.1
[CmdletBinding()]
param(
  [ValidateSet('Build', 'Test', 'Install', 'Rule', 'Policy', 'Edge', 'Remove')]
  [string[]] $Steps = @('Build', 'Test', 'Install', 'Rule', 'Policy', 'Edge', 'Remove'),
  [string] $Subject
)
Set-StrictMode -Version Latest
$ErrorActionPreference = 'Stop'

$root = Split-Path $PSScriptRoot
$logs = Join-Path $root 'build\check-windows'
$package = Join-Path $root 'dist\SecHeap-x64.msi'
$installed = Join-Path $env:ProgramFiles 'SecHeap'
$secheap = Join-Path $installed 'secheap.exe'
$program = Join-Path $logs 'secheap-check-subject.exe'
$policy = 'HKLM:\Software\Policies\SecHeap'
$ifeo = 'HKLM:\Software\Microsoft\Windows NT\CurrentVersion\Image File Execution Options\secheap-check-subject.exe'
if (-not $Subject) { $Subject = Join-Path $root 'build\msvc-x64\bin\deploy_subject.exe' }

function Assert-That([bool] $Condition, [string] $Failure) {
  if (-not $Condition) { throw $Failure }
}

# Windows PowerShell would take a program's standard error for an error of its own, so this goes past it.
function Invoke-Program([string] $File, [string] $Arguments) {
  $start = [Diagnostics.ProcessStartInfo]::new($File, $Arguments)
  $start.UseShellExecute = $false
  $start.RedirectStandardOutput = $true
  $start.RedirectStandardError = $true
  $start.StandardOutputEncoding = $start.StandardErrorEncoding = [Text.Encoding]::UTF8
  $process = [Diagnostics.Process]::Start($start)
  $output = $process.StandardOutput.ReadToEndAsync()
  $errors = $process.StandardError.ReadToEndAsync()
  if (-not $process.WaitForExit(120000)) {
    $process.Kill()
    throw "$File $Arguments did not end"
  }
  [pscustomobject] @{ Code = $process.ExitCode; Output = $output.Result; Errors = $errors.Result }
}

function Invoke-SecHeap([string] $Arguments) {
  $result = Invoke-Program $secheap $Arguments
  Assert-That ($result.Code -eq 0) "secheap $Arguments exited with $($result.Code): $($result.Errors)"
  $result.Output
}

function Invoke-Installer([string] $Action, [string] $Log) {
  $process = Start-Process msiexec.exe "$Action `"$package`" /qn /l*v `"$logs\$Log`"" -PassThru
  $null = $process.Handle # Without it, Windows PowerShell loses the exit code.
  $process.WaitForExit()
  Assert-That ($process.ExitCode -in 0, 3010) "msiexec $Action exited with $($process.ExitCode); see $Log"
}

function Get-Status([int] $Id) {
  $listed = Invoke-SecHeap 'status --all --json' | ConvertFrom-Json
  $listed | Where-Object pid -EQ $Id
}

# Once `attach` has ended, `status` shows only the obstacles that it can see for itself. The event names any.
function Get-Refusal([int] $Id) {
  (Invoke-SecHeap 'events --json') -split '\r?\n' -ne '' | ForEach-Object { ConvertFrom-Json $_ } |
    Where-Object { $_.pid -eq $Id -and $_.action -eq 'refused' } | Select-Object -Last 1
}

# The program is started plainly, so it is Windows that has to put the stub before it.
function Test-Stopped {
  $result = Invoke-Program $program 'bug'
  $result.Code -ne 0 -and $result.Errors.Contains('secheap: double-free')
}

function Step-Build {
  $vswhere = Join-Path ${env:ProgramFiles(x86)} 'Microsoft Visual Studio\Installer\vswhere.exe'
  $msbuild = & $vswhere -latest -products * -requires Microsoft.Component.MSBuild `
    -find 'MSBuild\**\Bin\MSBuild.exe' | Select-Object -First 1
  Assert-That ([bool] $msbuild) 'MSBuild was not found'
  Remove-Item $package -ErrorAction Ignore
  foreach ($platform in 'Win32', 'x64') {
    & $msbuild "$root\SecHeap.sln" -nologo -verbosity:minimal -property:Configuration=Release `
      "-property:Platform=$platform" "-fileLoggerParameters:LogFile=$logs\build-$platform.log"
    Assert-That ($LASTEXITCODE -eq 0) "SecHeap.sln does not build for $platform"
  }
  Assert-That (Test-Path $package) 'no installer was built; is WiX installed?'
}

function Step-Test {
  & "$root\scripts\msvc.cmd" check
  Assert-That ($LASTEXITCODE -eq 0) 'tests failed'
}

function Step-Install {
  Invoke-Installer '/i' 'install.log'
  Invoke-SecHeap '--version'
  Assert-That (Test-Path "$installed\PolicyDefinitions\en-US\SecHeap.adml") 'the policy templates are missing'
  Assert-That (Test-Path 'HKLM:\System\CurrentControlSet\Services\EventLog\Application\SecHeap') 'no event source'
}

function Step-Rule {
  Invoke-SecHeap "auto add `"$program`""
  $health = (Invoke-SecHeap 'auto list --json' | ConvertFrom-Json).rules[0].health
  Assert-That ($health -eq 'ok') "the rule's health is $health"
  $since = (Get-Date).AddSeconds(-1)
  Assert-That (Test-Stopped) 'the rule did not stop a double free'
  Assert-That ((Invoke-Program $program 'fine').Output.Trim() -eq 'done') 'the rule broke a correct run'
  $filter = @{ LogName = 'Application'; ProviderName = 'SecHeap'; Id = 1; StartTime = $since }
  # The log's service writes an event a moment after it was reported.
  for ($tries = 1; -not (Get-WinEvent -FilterHashtable $filter -ErrorAction Ignore); $tries++) {
    Assert-That ($tries -lt 20) 'the Application log has no event'
    Start-Sleep -Milliseconds 500
  }
  try {
    $null = New-Item $policy -Force | New-ItemProperty -Name Disabled -PropertyType DWord -Value 1
    Assert-That (-not (Test-Stopped)) 'the kill switch did not turn the rule off'
  } finally {
    Remove-Item $policy
  }
}

function Step-Policy {
  $run = "run -- `"$program`" bug"
  Assert-That ((Invoke-Program $secheap $run).Code -ne 0) 'a double free was not stopped'
  try {
    $null = New-Item $policy -Force | New-ItemProperty -Name Tolerate -PropertyType MultiString -Value 'double-free@*'
    Assert-That ((Invoke-SecHeap $run).Trim() -eq 'done') 'the policy did not tolerate the bug'
  } finally {
    Remove-Item $policy
  }
}

# Edge may forbid the DLL. It must then be refused with a reason, and in both cases run on.
function Step-Edge {
  $file = Join-Path ${env:ProgramFiles(x86)} 'Microsoft\Edge\Application\msedge.exe'
  $flags = '--headless --no-first-run --disable-background-networking --remote-debugging-port=0'
  # Without these, an Edge that is elevated or has a compatibility layer starts another process, and ends.
  $flags += ' --do-not-de-elevate --edge-skip-compat-layer-relaunch'
  $data = Join-Path $env:TEMP "secheap-check-edge-$PID"
  $edge = Start-Process $file "$flags --user-data-dir=`"$data`" about:blank" -PassThru
  try {
    Assert-That (-not $edge.WaitForExit(10000)) 'Edge ended before the attach'
    $attach = Invoke-Program $secheap "attach $($edge.Id)"
    "$($attach.Output)$($attach.Errors)"
    Assert-That (-not $edge.WaitForExit(10000)) 'Edge did not survive the attach'
    Invoke-SecHeap 'status --all' | Set-Content "$logs\status.txt"
    if ($attach.Code -eq 0) {
      $status = Get-Status $edge.Id
      Assert-That ($status.state -eq 'partial' -and $status.violations -eq 0) "unexpected status: $status"
    } else {
      $refusal = Get-Refusal $edge.Id
      Assert-That ($refusal -and $refusal.reason -match 'policy$|^blocked$') "not refused by Edge: $refusal"
    }
  } finally {
    $null = Invoke-Program taskkill.exe "/PID $($edge.Id) /T /F"
    $null = $edge.WaitForExit(10000)
    Remove-Item $data -Recurse -Force -ErrorAction Ignore
  }
}

function Step-Remove {
  Invoke-Installer '/x' 'remove.log'
  Assert-That (-not (Test-Path $secheap)) 'the files are still there'
  Assert-That (-not (Test-Path $ifeo)) 'the rule is still there'
  Assert-That ((Invoke-Program $program 'fine').Code -eq 0) 'the program no longer starts'
}

$user = [Security.Principal.WindowsPrincipal] [Security.Principal.WindowsIdentity]::GetCurrent()
Assert-That $user.IsInRole([Security.Principal.WindowsBuiltInRole]::Administrator) 'run this from an elevated prompt'
# A 32-bit PowerShell would see another Program Files, and another view of the registry.
Assert-That ([Environment]::Is64BitProcess) 'run this from a 64-bit PowerShell'
Assert-That (-not (Test-Path $policy)) 'this machine has a policy for SecHeap, which the check would remove'
Assert-That (-not ('Install' -in $Steps -and (Test-Path $secheap))) 'SecHeap is installed already'
$null = New-Item $logs -ItemType Directory -Force

$failed = @()
foreach ($step in 'Build', 'Test', 'Install', 'Rule', 'Policy', 'Edge', 'Remove' | Where-Object { $_ -in $Steps }) {
  "== $step"
  try {
    if ($step -in 'Rule', 'Policy', 'Remove') { Copy-Item $Subject $program }
    & "Step-$step"
  } catch {
    "FAILED: $_"
    $failed += $step
    if ($step -in 'Build', 'Install') { break }
  }
}
if ($failed) {
  "Failed: $($failed -join ', ')"
  exit 1
}
'All steps passed.'
exit 0
