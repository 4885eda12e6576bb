;// Event Viewer shows each of SecHeap's events as its one string.
MessageId=1
Language=English
%1
.
MessageId=2
Language=English
%1
.
MessageId=3
Language=English
%1
.
MessageId=4
Language=English
%1
.
